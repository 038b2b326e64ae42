"""Pure decisions: what is stored, what is used and the rules give the plan."""
