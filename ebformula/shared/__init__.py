"""What units share: θ = Xβ + Σ Z_k u_k. One file for each kind of term, and one solver."""
