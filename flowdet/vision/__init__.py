"""Functions on arrays: resizing, packing, DetPost, decoding, NMS, fusion and drawing."""
