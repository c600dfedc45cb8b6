# Runs a CSI driver behind csiward, as the job csiward-TYPE-ID. docs/deploying.md explains the layout.

variable "plugin_id" {
  type        = string
  description = "The ID by which volumes name the plugin."
}

variable "plugin_type" {
  type    = string
  default = "node"

  validation {
    condition     = var.plugin_type == "node" || var.plugin_type == "controller" || var.plugin_type == "monolith"
    error_message = "The plugin_type must be node, controller or monolith."
  }
}

variable "driver" {
  type        = string
  description = "The path of the driver's program on the clients."
}

variable "driver_args" {
  type        = list(string)
  default     = ["--endpoint=$${CSI_ENDPOINT}"]
  description = "The driver's arguments. Nomad replaces $${CSI_ENDPOINT} with the address on which it must listen."
}

variable "driver_memory" {
  type        = number
  default     = 300
  description = "The driver's memory, in MB."
}

variable "csiward" {
  type        = string
  default     = "/usr/local/bin/csiward"
  description = "The path of csiward on the clients."
}

variable "broker_memory" {
  type        = number
  default     = 128
  description = "The broker's memory, in MB."
}

variable "data_dir" {
  type        = string
  default     = "/opt/nomad/data"
  description = "The data_dir of the clients' agents."
}

variable "state_dir" {
  type        = string
  default     = "/var/lib/csiward"
  description = "Holds a state directory for each plugin. It is outside the allocation, so that the journal outlives that."
}

variable "config" {
  type        = string
  default     = "policies: [{profile: auto, mode: observe}]"
  description = "The text of the broker's config. A change replaces the allocation, and so restarts the driver."
}

variable "config_file" {
  type        = string
  default     = ""
  description = "A file on the clients, in place of config. The broker reloads it, and nothing restarts."
}

locals {
  name          = "${var.plugin_type}-${var.plugin_id}"
  on_nodes      = var.plugin_type != "controller"
  config_file   = var.config_file != "" ? var.config_file : "$${NOMAD_TASK_DIR}/csiward.yaml"
  driver_socket = "unix://$${NOMAD_ALLOC_DIR}/csi.sock"
}

job "csiward" {
  id   = "csiward-${local.name}"
  name = "csiward-${local.name}"
  type = local.on_nodes ? "system" : "service"

  group "plugin" {
    # By default a task is away for 15 s, and its third exit ends the allocation. The broker's would take the driver with it.
    restart {
      mode     = "delay"
      delay    = "1s"
      attempts = 10
      interval = "1m"
    }

    network {
      port "http" {}
    }

    # For Prometheus to find. The tag tells it the job.
    service {
      provider = "nomad"
      name     = "csiward"
      port     = "http"
      tags     = ["csiward-${local.name}"]
    }

    task "driver" {
      driver = "raw_exec"

      config {
        command = var.driver
        args    = var.driver_args
      }

      env {
        CSI_ENDPOINT = local.driver_socket
      }

      # A sidecar is stopped after the broker, which may still have calls to finish.
      lifecycle {
        hook    = "prestart"
        sidecar = true
      }

      resources {
        memory = var.driver_memory
      }
    }

    task "csiward" {
      driver = "raw_exec"

      # Nomad calls the task that has this block.
      csi_plugin {
        id   = var.plugin_id
        type = var.plugin_type

        # The broker answers only once its driver does.
        health_timeout = "2m"

        # With the client's own directory here, a path means the same to Nomad, the broker and the driver.
        stage_publish_base_dir = "${var.data_dir}/client/csi/${var.plugin_type}/${var.plugin_id}"
      }

      config {
        command = var.csiward
        args = [
          "serve",
          "--config=${local.config_file}",
          # This is CSI_ENDPOINT, unless data_dir is wrong. Then the plugin stays unhealthy, where it would give tasks empty volumes.
          "--endpoint=unix://${var.data_dir}/client/csi/plugins/${NOMAD_ALLOC_ID}/csi.sock",
          "--csi-address=${local.driver_socket}",
          "--sees-mounts=${local.on_nodes}",
          "--http-endpoint=${NOMAD_ADDR_http}",
        ]
      }

      env {
        CSIWARD_STATE_DIR = "${var.state_dir}/${local.name}"
        NODE_NAME         = "${node.unique.name}"
      }

      # The config is no template, and may hold {{.
      template {
        destination     = "local/csiward.yaml"
        data            = "${var.config}\n"
        left_delimiter  = "[[[nomad"
        right_delimiter = "nomad]]]"
        change_mode     = "noop"
      }

      kill_timeout = "30s"

      resources {
        cpu    = 50
        memory = var.broker_memory
      }
    }
  }
}
