"""Gaussian upsampling, the length regulator of JETS."""
