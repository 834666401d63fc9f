"""Writing a detector in the form that a vendor's compiler takes."""
