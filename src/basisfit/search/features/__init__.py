"""Peaks, steps and kinks: knots and a stiffness that follow a spline's sharp features."""
