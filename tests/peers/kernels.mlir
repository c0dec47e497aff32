// Kernels for test_mlir.py, in the syntax of MLIR 16.

!view = memref<?x?xf32, strided<[?, ?], offset: ?>>

// out = in * factor
func.func @scale(%in: !view, %factor: memref<f32>, %out: memref<?x?xf32>)
    attributes {llvm.emit_c_interface} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %rows = memref.dim %in, %c0 : !view
  %columns = memref.dim %in, %c1 : !view
  %f = memref.load %factor[] : memref<f32>
  scf.for %i = %c0 to %rows step %c1 {
    scf.for %j = %c0 to %columns step %c1 {
      %x = memref.load %in[%i, %j] : !view
      %y = arith.mulf %x, %f : f32
      memref.store %y, %out[%i, %j] : memref<?x?xf32>
    }
  }
  return
}

// Swaps two elements of an unranked memref of complex numbers.
func.func @swap(%any: memref<*xcomplex<f32>>) attributes {llvm.emit_c_interface} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %pair = memref.cast %any : memref<*xcomplex<f32>> to memref<?xcomplex<f32>, strided<[?], offset: ?>>
  %a = memref.load %pair[%c0] : memref<?xcomplex<f32>, strided<[?], offset: ?>>
  %b = memref.load %pair[%c1] : memref<?xcomplex<f32>, strided<[?], offset: ?>>
  memref.store %b, %pair[%c0] : memref<?xcomplex<f32>, strided<[?], offset: ?>>
  memref.store %a, %pair[%c1] : memref<?xcomplex<f32>, strided<[?], offset: ?>>
  return
}

func.func private @squares() -> memref<8xi32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %all = memref.alloc() {alignment = 256} : memref<8xi32>
  scf.for %i = %c0 to %c8 step %c1 {
    %x = arith.index_cast %i : index to i32
    %y = arith.muli %x, %x : i32
    memref.store %y, %all[%i] : memref<8xi32>
  }
  return %all : memref<8xi32>
}

// Results that the kernel allocates: a subview, and an unranked memref.
func.func @some_squares() -> memref<3xi32, strided<[2], offset: 2>>
    attributes {llvm.emit_c_interface} {
  %all = call @squares() : () -> memref<8xi32>
  %some = memref.subview %all[2] [3] [2] : memref<8xi32> to memref<3xi32, strided<[2], offset: 2>>
  return %some : memref<3xi32, strided<[2], offset: 2>>
}

func.func @all_squares() -> memref<*xi32> attributes {llvm.emit_c_interface} {
  %all = call @squares() : () -> memref<8xi32>
  %any = memref.cast %all : memref<8xi32> to memref<*xi32>
  return %any : memref<*xi32>
}
