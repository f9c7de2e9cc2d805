"""A user's own saliency network as a method: an ONNX file, an exported program, or a builder."""
