"""How hard each training judgement is, by a head's loss or by the user's own function."""
