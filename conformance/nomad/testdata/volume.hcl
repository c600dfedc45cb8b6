id           = "NAME"
name         = "NAME"
type         = "csi"
plugin_id    = "fault"
capacity_min = "16MiB"

capability {
  access_mode     = "single-node-writer"
  attachment_mode = "file-system"
}

# The driver fills the volume after it has mounted it, so a half-made mount is empty.
parameters {
  fill = "true"
}
