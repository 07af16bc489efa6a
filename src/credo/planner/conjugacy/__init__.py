"""Recognise a conjugate prior in a joint, and gather what each outcome tells it."""
