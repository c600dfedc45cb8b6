# A task that prints what it finds in the volume NAME.
job "NAME" {
  group "app" {
    reschedule {
      attempts  = 0
      unlimited = false
    }

    volume "data" {
      type            = "csi"
      source          = "NAME"
      access_mode     = "single-node-writer"
      attachment_mode = "file-system"
    }

    task "app" {
      driver = "exec"

      config {
        command  = "/bin/app"
        cap_drop = ["all"]
      }

      volume_mount {
        volume      = "data"
        destination = "/data"
      }

      resources {
        memory = 64
      }
    }
  }
}
