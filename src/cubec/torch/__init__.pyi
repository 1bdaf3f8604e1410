from cubec.torch.library import register_library as register_library
from cubec.torch.operators import op as op
