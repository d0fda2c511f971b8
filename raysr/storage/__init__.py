"""Files on a local disk or an object store: paths, atomic writes, locks and format versions."""
