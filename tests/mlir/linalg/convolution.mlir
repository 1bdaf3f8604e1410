func.func @convolution(%x: memref<2x13x12x3xf32>, %w: memref<3x3x3x5xf32>, %y: memref<2x6x8x5xf32>) {
  linalg.conv_2d_nhwc_hwcf {strides = dense<[2, 1]> : vector<2xi64>, dilations = dense<[1, 2]> : vector<2xi64>}
    ins(%x, %w : memref<2x13x12x3xf32>, memref<3x3x3x5xf32>) outs(%y : memref<2x6x8x5xf32>)
  return
}
