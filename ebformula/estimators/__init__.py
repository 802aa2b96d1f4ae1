"""The methods, one file for each family. They see arrays, never frames or formulas."""
