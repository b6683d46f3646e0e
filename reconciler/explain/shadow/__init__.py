"""Shadow mode: runs beside Argo CD, writes nothing, and reports where Lockstep would differ."""
