"""Small tools for reading and building TensorIR, shared by every stage."""
