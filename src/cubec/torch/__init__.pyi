from cubec.torch.operators import op as op
