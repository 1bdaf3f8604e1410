"""Lowers tiles for a GPU, where each is spread over the registers of a cube's units."""

from cubec.passes.lowering.tiles.registers.lowering import lower as lower
