"""The numbers of the SPIR-V 1.6 specification that the emitter uses. A test holds them against spirv-as."""

from enum import IntEnum, IntFlag

MAGIC, VERSION = 0x07230203, 0x00010600

_OPCODES = """
    Name=5 String=7 Line=8 Extension=10 ExtInstImport=11 ExtInst=12 MemoryModel=14 EntryPoint=15
    ExecutionMode=16 Capability=17 TypeVoid=19 TypeBool=20 TypeInt=21 TypeFloat=22 TypeVector=23 TypeArray=28
    TypeStruct=30 TypePointer=32 TypeFunction=33 ConstantTrue=41 ConstantFalse=42 Constant=43
    ConstantComposite=44 Function=54 FunctionEnd=56 Variable=59 Load=61 Store=62 AccessChain=65 Decorate=71
    MemberDecorate=72 CompositeConstruct=80 CompositeExtract=81 ConvertFToU=109 ConvertFToS=110
    ConvertSToF=111 ConvertUToF=112 UConvert=113 SConvert=114 FConvert=115 ConvertUToPtr=120 Bitcast=124
    SNegate=126 IAdd=128 FAdd=129 ISub=130 FSub=131 IMul=132 FMul=133 UDiv=134 SDiv=135 FDiv=136 UMod=137
    UMulExtended=151 SMulExtended=152 LogicalEqual=164 LogicalNotEqual=165 LogicalOr=166 LogicalAnd=167
    LogicalNot=168 Select=169 IEqual=170 INotEqual=171 UGreaterThan=172 SGreaterThan=173
    UGreaterThanEqual=174 SGreaterThanEqual=175 ULessThan=176 SLessThan=177 ULessThanEqual=178
    SLessThanEqual=179 FOrdEqual=180 FUnordNotEqual=183 FOrdLessThan=184 FOrdGreaterThan=186
    FOrdLessThanEqual=188 FOrdGreaterThanEqual=190 FNegate=127 ShiftRightLogical=194 ShiftRightArithmetic=195
    ShiftLeftLogical=196 BitwiseOr=197 BitwiseXor=198 BitwiseAnd=199 Not=200 BitReverse=204 BitCount=205
    ControlBarrier=224 MemoryBarrier=225 AtomicLoad=227 AtomicStore=228 AtomicExchange=229
    AtomicCompareExchange=230 AtomicIAdd=234 AtomicISub=235 AtomicSMin=236 AtomicUMin=237 AtomicSMax=238
    AtomicUMax=239 AtomicAnd=240 AtomicOr=241 AtomicXor=242 Phi=245 LoopMerge=246 SelectionMerge=247
    Label=248 Branch=249 BranchConditional=250 Switch=251 Return=253 GroupNonUniformBallot=339
    GroupNonUniformShuffle=345 GroupNonUniformShuffleXor=346 TypeCooperativeMatrixKHR=4456
    CooperativeMatrixLoadKHR=4457 CooperativeMatrixStoreKHR=4458 CooperativeMatrixMulAddKHR=4459
    ExecutionModeId=331 AtomicFAddEXT=6035
"""
OPCODES = {name: int(number) for name, number in (entry.split("=") for entry in _OPCODES.split())}


class Capability(IntEnum):
    Shader = 1
    Float16 = 9
    Float64 = 10
    Int64 = 11
    Int64Atomics = 12
    Int16 = 22
    Int8 = 39
    GroupNonUniformBallot = 64
    GroupNonUniformShuffle = 65
    StorageBuffer16BitAccess = 4433
    StorageBuffer8BitAccess = 4448
    DenormPreserve = 4464
    SignedZeroInfNanPreserve = 4466
    RoundingModeRTE = 4467
    VulkanMemoryModel = 5345
    PhysicalStorageBufferAddresses = 5347
    CooperativeMatrixKHR = 6022
    FloatControls2 = 6029
    AtomicFloat32AddEXT = 6033
    AtomicFloat64AddEXT = 6034


class ExecutionMode(IntEnum):
    LocalSize = 17
    DenormPreserve = 4459
    SignedZeroInfNanPreserve = 4461
    RoundingModeRTE = 4462
    MaximallyReconvergesKHR = 6023
    FPFastMathDefault = 6028


class Model(IntEnum):
    """Of execution, memory and addressing."""

    GLCompute = 5
    Vulkan = 3
    PhysicalStorageBuffer64 = 5348


class StorageClass(IntEnum):
    Input = 1
    Workgroup = 4
    Function = 7
    PushConstant = 9
    PhysicalStorageBuffer = 5349


class Decoration(IntEnum):
    Block = 2
    BuiltIn = 11
    NonWritable = 24
    Offset = 35
    NoContraction = 42


class BuiltIn(IntEnum):
    NumWorkgroups = 24
    WorkgroupId = 26
    LocalInvocationIndex = 29


class MemoryAccess(IntFlag):
    """The empty set is also the `None` of the other masks."""

    Aligned = 0x2
    NonPrivatePointer = 0x20


NONE = MemoryAccess(0)


class Glsl(IntEnum):
    """The extended instructions of GLSL.std.450."""

    RoundEven = 2
    Trunc = 3
    FAbs = 4
    Floor = 8
    Ceil = 9
    Sin = 13
    Cos = 14
    Exp2 = 29
    Log2 = 30
    Sqrt = 31
    InverseSqrt = 32
    UMin = 38
    SMin = 39
    UMax = 41
    SMax = 42
    Fma = 50
    FindILsb = 73
    FindUMsb = 75
    NMin = 79
    NMax = 80


class MemoryScope(IntEnum):
    """This and `Semantics` are passed as constants."""

    Workgroup = 2
    Subgroup = 3
    QueueFamily = 5


class Semantics(IntFlag):
    AcquireRelease = 0x8
    UniformMemory = 0x40
    WorkgroupMemory = 0x100
    MakeAvailable = 0x2000
    MakeVisible = 0x4000
    Volatile = 0x8000
