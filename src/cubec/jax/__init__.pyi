from cubec.jax.mutables import MutableArray as MutableArray
from cubec.jax.mutables import empty as empty
from cubec.jax.mutables import empty_like as empty_like
from cubec.jax.mutables import mutable as mutable
from cubec.jax.operators import op as op
