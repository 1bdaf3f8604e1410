from cubec.ir.builder import Builder as Builder
from cubec.ir.core import Value as Value
from cubec.ir.module import Module as Module
from cubec.ir.rewriting.rewriter import Rewriter as Rewriter
from cubec.ir.rewriting.statements import Region as Region
from cubec.ir.rewriting.statements import Statement as Statement
from cubec.ir.type_names import Type as Type
