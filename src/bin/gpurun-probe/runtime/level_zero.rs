//! Intel's Level Zero (`ze_api.h`).

use std::ffi::c_void;
use std::ptr;

use gpurun::hardware::{PciAddress, RuntimeDevice};

use super::Runtime;
use crate::Result;

const SUCCESS: u32 = 0;
/// The loader's answer where no driver has a device to show.
const UNINITIALIZED: u32 = 0x7800_0001;
const GPU_ONLY: u32 = 1;
const PCI_PROPERTIES: u32 = 0x1_0008;

type Handle = *mut c_void;
type Init = unsafe extern "C" fn(flags: u32) -> u32;
type GetDrivers = unsafe extern "C" fn(count: &mut u32, drivers: *mut Handle) -> u32;
type GetDevices = unsafe extern "C" fn(driver: Handle, count: &mut u32, devices: *mut Handle) -> u32;
type GetPciProperties = unsafe extern "C" fn(device: Handle, properties: &mut PciProperties) -> u32;

/// `ze_pci_ext_properties_t`
#[repr(C)]
struct PciProperties {
    structure_type: u32,
    next: *mut c_void,
    /// The domain, bus, device and function.
    address: [u32; 4],
    speed: [i64; 2],
}

pub(super) fn devices(runtime: &Runtime) -> Result<Vec<RuntimeDevice>> {
    // SAFETY: the types are those of ze_api.h, the handles are the runtime's own, and `list` makes room for `count` of them.
    unsafe {
        match runtime.function::<Init>("zeInit")?(GPU_ONLY) {
            UNINITIALIZED => return Ok(Vec::new()),
            status => check("zeInit", status)?,
        }
        let get_drivers = runtime.function::<GetDrivers>("zeDriverGet")?;
        let get_devices = runtime.function::<GetDevices>("zeDeviceGet")?;
        let get_pci = runtime.function::<GetPciProperties>("zeDevicePciGetPropertiesExt")?;
        let mut devices = Vec::new();
        for driver in list("zeDriverGet", |count, drivers| get_drivers(count, drivers))? {
            for device in list("zeDeviceGet", |count, devices| get_devices(driver, count, devices))? {
                let mut properties = PciProperties {
                    structure_type: PCI_PROPERTIES,
                    next: ptr::null_mut(),
                    address: [0; 4],
                    speed: [0; 2],
                };
                check("zeDevicePciGetPropertiesExt", get_pci(device, &mut properties))?;
                let [domain, bus, device, function] = properties.address;
                let pci = PciAddress { domain, bus: bus as u8, device: device as u8, function: function as u8 };
                devices.push(RuntimeDevice { pci, uuid: None });
            }
        }
        Ok(devices)
    }
}

/// Level Zero gives a list in two calls: the first for its length, and the second for its items.
fn list(call: &str, get: impl Fn(&mut u32, *mut Handle) -> u32) -> Result<Vec<Handle>> {
    let mut count = 0;
    check(call, get(&mut count, ptr::null_mut()))?;
    let mut handles = vec![ptr::null_mut(); count as usize];
    check(call, get(&mut count, handles.as_mut_ptr()))?;
    handles.truncate(count as usize);
    Ok(handles)
}

/// Level Zero has no function that names its errors.
fn check(call: &str, status: u32) -> Result<()> {
    let name = match status {
        SUCCESS => return Ok(()),
        0x7000_0001 => "ZE_RESULT_ERROR_DEVICE_LOST",
        0x7000_0002 => "ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY",
        0x7001_0000 => "ZE_RESULT_ERROR_INSUFFICIENT_PERMISSIONS",
        0x7002_0000 => "ZE_RESULT_ERROR_DEPENDENCY_UNAVAILABLE",
        UNINITIALIZED => "ZE_RESULT_ERROR_UNINITIALIZED",
        _ => "an error",
    };
    Err(format!("{call} gave {name} ({status:#x})").into())
}
