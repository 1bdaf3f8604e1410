"""MLIR text, through xDSL's parser. A compile that involves no MLIR text imports nothing from here."""
