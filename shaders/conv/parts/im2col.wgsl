{# What the kernels that read src as the matrix of im2col start with. -#}
$$ include "conv/parts/piece.wgsl"
$$ include "conv/parts/src.wgsl"
$$ include "conv/parts/load.wgsl"
$$ include "conv/parts/epilogue.wgsl"
