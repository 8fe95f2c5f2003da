"""Everything that HTCondor reads from us or tells us."""
