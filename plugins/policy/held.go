package policy

// HeldKey is the key of the note that marks a volume as held, with the cause as
// its text. The broker lists such volumes in its status, and counts them. The
// note itself holds nothing: the policy rejects the calls.
const HeldKey = "held"
