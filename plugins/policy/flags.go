package policy

import "strings"

// SplitFlags returns the single flags in a list of mount flags. An entry may
// hold several, joined by commas, and a comma between double quotes belongs to
// its value, as in an SELinux context.
func SplitFlags(entries []string) []string {
	var flags []string
	for _, entry := range entries {
		start, quoted := 0, false
		for i := 0; i <= len(entry); i++ {
			switch {
			case i < len(entry) && entry[i] == '"':
				quoted = !quoted
			case i == len(entry) || entry[i] == ',' && !quoted:
				if flag := strings.TrimSpace(entry[start:i]); flag != "" {
					flags = append(flags, flag)
				}
				start = i + 1
			}
		}
	}
	return flags
}
