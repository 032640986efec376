package plumbing

// VoterSection names the nested registry of a host's voter.
func VoterSection(voter string) string { return "voter/" + voter }
