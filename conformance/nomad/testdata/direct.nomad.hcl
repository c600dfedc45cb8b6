# The driver with no broker.
variable "plugin_id" { type = string }
variable "plugin_type" { type = string }
variable "driver" { type = string }
variable "driver_args" { type = list(string) }
variable "data_dir" { type = string }

job "direct" {
  id   = "direct-${var.plugin_type}"
  type = "system"

  task "driver" {
    driver = "raw_exec"

    csi_plugin {
      id                     = var.plugin_id
      type                   = var.plugin_type
      stage_publish_base_dir = "${var.data_dir}/client/csi/${var.plugin_type}/${var.plugin_id}"
      health_timeout         = "2m"
    }

    config {
      command = var.driver
      args    = var.driver_args
    }
  }
}
