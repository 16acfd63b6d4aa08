"""What may be placed where, and who may be evicted. Every function here only reads the books."""
