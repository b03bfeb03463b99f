"""The numerics of `IVA`: separation of convolutive mixtures, one frequency at a time.

Spectra are shaped (bins, channels, frames), and matrices for each frequency (bins, rows, columns), except
where a module says otherwise.
"""
