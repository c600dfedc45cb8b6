# One agent as server and client, which looks for nothing beyond itself. The tests add its directory, its ports and the chroot of tasks.
bind_addr            = "127.0.0.1"
disable_update_check = true

server {
  enabled          = true
  bootstrap_expect = 1

  # A slow machine or a restart must not make the server give the client's allocations up.
  heartbeat_grace = "10m"
}

client {
  enabled           = true
  network_interface = "lo"
  cpu_total_compute = 4000

  options = {
    "driver.allowlist"     = "raw_exec,exec"
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
  }
}

consul {
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}

plugin "raw_exec" {
  config {
    enabled    = true
    no_cgroups = true
  }
}
