//! The CSI methods that have events, as `Event::method` and `Hook::methods` name them.
#![allow(missing_docs)]

pub const GET_PLUGIN_INFO: &str = "GetPluginInfo";
pub const GET_PLUGIN_CAPABILITIES: &str = "GetPluginCapabilities";
pub const PROBE: &str = "Probe";
pub const CREATE_VOLUME: &str = "CreateVolume";
pub const DELETE_VOLUME: &str = "DeleteVolume";
pub const CONTROLLER_PUBLISH_VOLUME: &str = "ControllerPublishVolume";
pub const CONTROLLER_UNPUBLISH_VOLUME: &str = "ControllerUnpublishVolume";
pub const VALIDATE_VOLUME_CAPABILITIES: &str = "ValidateVolumeCapabilities";
pub const LIST_VOLUMES: &str = "ListVolumes";
pub const CONTROLLER_LIST_VOLUME_HEALTH: &str = "ControllerListVolumeHealth";
pub const CONTROLLER_GET_VOLUME_HEALTH: &str = "ControllerGetVolumeHealth";
pub const GET_CAPACITY: &str = "GetCapacity";
pub const CONTROLLER_GET_CAPABILITIES: &str = "ControllerGetCapabilities";
pub const CREATE_SNAPSHOT: &str = "CreateSnapshot";
pub const DELETE_SNAPSHOT: &str = "DeleteSnapshot";
pub const LIST_SNAPSHOTS: &str = "ListSnapshots";
pub const GET_SNAPSHOT: &str = "GetSnapshot";
pub const CONTROLLER_EXPAND_VOLUME: &str = "ControllerExpandVolume";
pub const CONTROLLER_GET_VOLUME: &str = "ControllerGetVolume";
pub const CONTROLLER_MODIFY_VOLUME: &str = "ControllerModifyVolume";
pub const CONTROLLER_GET_NODE_INFO: &str = "ControllerGetNodeInfo";
pub const GROUP_CONTROLLER_GET_CAPABILITIES: &str = "GroupControllerGetCapabilities";
pub const CREATE_VOLUME_GROUP_SNAPSHOT: &str = "CreateVolumeGroupSnapshot";
pub const DELETE_VOLUME_GROUP_SNAPSHOT: &str = "DeleteVolumeGroupSnapshot";
pub const GET_VOLUME_GROUP_SNAPSHOT: &str = "GetVolumeGroupSnapshot";
pub const NODE_STAGE_VOLUME: &str = "NodeStageVolume";
pub const NODE_UNSTAGE_VOLUME: &str = "NodeUnstageVolume";
pub const NODE_PUBLISH_VOLUME: &str = "NodePublishVolume";
pub const NODE_UNPUBLISH_VOLUME: &str = "NodeUnpublishVolume";
pub const NODE_GET_VOLUME_STATS: &str = "NodeGetVolumeStats";
pub const NODE_GET_VOLUME_HEALTH: &str = "NodeGetVolumeHealth";
pub const NODE_GET_STORAGE_HEALTH: &str = "NodeGetStorageHealth";
pub const NODE_EXPAND_VOLUME: &str = "NodeExpandVolume";
pub const NODE_GET_CAPABILITIES: &str = "NodeGetCapabilities";
pub const NODE_GET_INFO: &str = "NodeGetInfo";
