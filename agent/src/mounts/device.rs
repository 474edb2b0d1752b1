//! The counters of the block devices under the volumes, from sysfs.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// Each takes two descriptors, of the 1,024 that a container may have.
const MAX_OPEN: usize = 128;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Device {
    pub in_flight: u64,
    /// A survey counts it only while there is I/O in flight.
    pub completed: u64,
    pub ext4_errors: u64,
}

impl Device {
    /// From the files of these names in sysfs.
    pub fn parse(stat: &str, inflight: &str, errors_count: &str) -> Option<Self> {
        let numbers = |text: &str| -> Option<Vec<u64>> {
            text.split_whitespace().map(|number| number.parse().ok()).collect()
        };
        let stat = numbers(stat)?;
        Some(Self {
            in_flight: numbers(inflight)?.into_iter().fold(0, u64::saturating_add),
            // Reads, writes, discards and flushes.
            completed: [0, 4, 11, 15]
                .iter()
                .filter_map(|field| stat.get(*field).copied())
                .fold(0, u64::wrapping_add),
            ext4_errors: errors_count.trim().parse().unwrap_or(0),
        })
    }
}

/// The files of each device, by `major:minor`, as opening one costs many times as much as reading it.
/// They do not keep the device or its filesystem in use, and cannot be read once that is gone.
#[derive(Default)]
pub struct OpenDevices(BTreeMap<String, Files>);

impl OpenDevices {
    /// It leaves out a filesystem that has no block device, and a device that is gone.
    pub fn read<'a>(
        &mut self,
        sys: &Path,
        numbers: impl Iterator<Item = &'a str>,
    ) -> BTreeMap<String, Device> {
        let mut devices = BTreeMap::new();
        for number in numbers.filter(|number| !number.starts_with("0:")) {
            if !devices.contains_key(number) {
                devices.extend(self.read_one(sys, number).map(|it| (number.to_owned(), it)));
            }
        }
        devices
    }

    fn read_one(&mut self, sys: &Path, number: &str) -> Option<Device> {
        if let Some(device) = self.0.get(number).and_then(|files| files.read(sys, number)) {
            return Some(device);
        }
        self.0.remove(number);
        let files = Files::open(sys, number)?;
        let device = files.read(sys, number);
        if self.0.len() < MAX_OPEN {
            self.0.insert(number.to_owned(), files);
        }
        device
    }
}

struct Files {
    inflight: File,
    /// Only ext4 has it.
    errors_count: Option<File>,
}

impl Files {
    fn open(sys: &Path, number: &str) -> Option<Self> {
        let directory = sys.join("dev/block").join(number);
        let ext4 = sys.join("fs/ext4").join(directory.read_link().ok()?.file_name()?);
        let errors_count = match File::open(ext4.join("errors_count")) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            opened => Some(opened.ok()?),
        };
        Some(Self { inflight: File::open(directory.join("inflight")).ok()?, errors_count })
    }

    fn read(&self, sys: &Path, number: &str) -> Option<Device> {
        let errors = self.errors_count.as_ref().map_or(Some(String::new()), text)?;
        // Most devices are idle, and then what they have completed is of no use.
        let glance = Device::parse("", &text(&self.inflight)?, &errors)?;
        if glance.in_flight == 0 {
            return Some(glance);
        }
        let stat = File::open(sys.join("dev/block").join(number).join("stat")).ok()?;
        // In this order, what is in flight cannot have been counted as completed.
        Device::parse(&text(&stat)?, &text(&self.inflight)?, &errors)
    }
}

/// sysfs writes a file anew for each read from its start. These are all shorter than the buffer.
fn text(file: &File) -> Option<String> {
    let mut bytes = [0; 512];
    let length = file.read_at(&mut bytes, 0).ok()?;
    Some(String::from_utf8_lossy(&bytes[..length]).into_owned())
}
