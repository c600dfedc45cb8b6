/// Returns the single flags in a list of mount flags. An entry may hold several,
/// joined by commas, and a comma between double quotes belongs to its value, as
/// in an SELinux context.
pub fn split_flags(entries: &[String]) -> Vec<&str> {
    let pieces = entries.iter().flat_map(|entry| {
        let mut quoted = false;
        entry.split(move |c| {
            quoted ^= c == '"';
            c == ',' && !quoted
        })
    });
    pieces
        .map(str::trim)
        .filter(|flag| !flag.is_empty())
        .collect()
}
