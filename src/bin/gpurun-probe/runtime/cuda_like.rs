//! CUDA's driver API (`cuda.h`) and HIP (`hip_runtime_api.h`), which is modelled on it.

use std::ffi::{CStr, c_char, c_int, c_uint};

use gpurun::hardware::RuntimeDevice;

use super::Runtime;
use crate::Result;

const SUCCESS: c_int = 0;
const NO_DEVICE: c_int = 100;

type Uuid = [u8; 16];
type Init = unsafe extern "C" fn(flags: c_uint) -> c_int;
type GetCount = unsafe extern "C" fn(count: &mut c_int) -> c_int;
type GetDevice = unsafe extern "C" fn(device: &mut c_int, ordinal: c_int) -> c_int;
type GetBusId = unsafe extern "C" fn(text: *mut c_char, length: c_int, device: c_int) -> c_int;
type GetUuid = unsafe extern "C" fn(uuid: &mut Uuid, device: c_int) -> c_int;
type CudaErrorName = unsafe extern "C" fn(status: c_int, name: &mut *const c_char) -> c_int;
type HipErrorName = unsafe extern "C" fn(status: c_int) -> *const c_char;

pub(super) fn cuda(runtime: &Runtime) -> Result<Vec<RuntimeDevice>> {
    // SAFETY: the types are those of cuda.h, and each pointer is to a value that outlives its call.
    unsafe {
        let error_name = runtime.function::<CudaErrorName>("cuGetErrorName")?;
        let check = |call, status| {
            let mut name = std::ptr::null();
            error_name(status, &mut name);
            check(call, status, name)
        };
        match runtime.function::<Init>("cuInit")?(0) {
            NO_DEVICE => return Ok(Vec::new()),
            status => check("cuInit", status)?,
        }
        let mut count = 0;
        check("cuDeviceGetCount", runtime.function::<GetCount>("cuDeviceGetCount")?(&mut count))?;
        let mut devices = Vec::new();
        for ordinal in 0..count {
            let mut device = 0;
            check("cuDeviceGet", runtime.function::<GetDevice>("cuDeviceGet")?(&mut device, ordinal))?;
            let (status, address) = bus_id(runtime.function("cuDeviceGetPCIBusId")?, device);
            check("cuDeviceGetPCIBusId", status)?;
            // Only the second version tells a MIG instance from its card.
            let uuid = uuid(runtime.function("cuDeviceGetUuid_v2").ok(), device);
            let digits = uuid.map(|bytes| format!("{:032x}", u128::from_be_bytes(bytes)));
            devices.push(RuntimeDevice { pci: address.parse()?, uuid: digits });
        }
        Ok(devices)
    }
}

pub(super) fn hip(runtime: &Runtime) -> Result<Vec<RuntimeDevice>> {
    // SAFETY: the types are those of hip_runtime_api.h, and each pointer is to a value that outlives its call.
    unsafe {
        let error_name = runtime.function::<HipErrorName>("hipGetErrorName")?;
        let check = |call, status| check(call, status, error_name(status));
        let mut count = 0;
        match runtime.function::<GetCount>("hipGetDeviceCount")?(&mut count) {
            NO_DEVICE => return Ok(Vec::new()),
            status => check("hipGetDeviceCount", status)?,
        }
        let mut devices = Vec::new();
        for device in 0..count {
            let (status, address) = bus_id(runtime.function("hipDeviceGetPCIBusId")?, device);
            check("hipDeviceGetPCIBusId", status)?;
            // HIP's sixteen bytes are the digits themselves.
            let uuid = uuid(runtime.function("hipDeviceGetUuid").ok(), device);
            let digits = uuid.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
            devices.push(RuntimeDevice { pci: address.parse()?, uuid: digits });
        }
        Ok(devices)
    }
}

/// The status of the call, and the device's PCI address.
fn bus_id(get: GetBusId, device: c_int) -> (c_int, String) {
    let mut text = [0u8; 32];
    // SAFETY: the function writes no more than the length that it is given.
    let status = unsafe { get(text.as_mut_ptr().cast(), text.len() as c_int, device) };
    (status, CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().into_owned())
}

fn uuid(get: Option<GetUuid>, device: c_int) -> Option<Uuid> {
    let mut uuid = Uuid::default();
    // SAFETY: the function writes sixteen bytes.
    (unsafe { get?(&mut uuid, device) } == SUCCESS).then_some(uuid)
}

/// # Safety
///
/// `name` must be null or a C string.
unsafe fn check(call: &str, status: c_int, name: *const c_char) -> Result<()> {
    if status == SUCCESS {
        return Ok(());
    }
    // SAFETY: the caller vouches for the pointer.
    let name = if name.is_null() { c"an unknown error" } else { unsafe { CStr::from_ptr(name) } };
    Err(format!("{call} gave {} ({status})", name.to_string_lossy()).into())
}
