//! The `devices` option: host devices that the container can use.

#[derive(Debug, Clone, PartialEq)]
pub enum Device {
    Path {
        host: String,
        target: String,
        permissions: String,
    },
    /// `vendor.com/class=name`
    Cdi(String),
}

impl Device {
    /// Reads `host[:target][:permissions]` or a CDI name, as `docker run --device` does.
    pub fn parse(text: &str) -> Option<Self> {
        if !text.starts_with('/') {
            return (text.contains('/') && text.contains('=')).then(|| Self::Cdi(text.into()));
        }
        let is_access = |part: &str| !part.is_empty() && part.chars().all(|c| "rwm".contains(c));
        let (host, target, permissions) = match *text.split(':').collect::<Vec<_>>() {
            [host] => (host, host, "rwm"),
            [host, access] if is_access(access) => (host, host, access),
            [host, target] => (host, target, "rwm"),
            [host, target, access] if is_access(access) => (host, target, access),
            _ => return None,
        };
        target.starts_with('/').then(|| Self::Path {
            host: host.into(),
            target: target.into(),
            permissions: permissions.into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn devices_are_read_as_the_docker_command_reads_them() {
        let path = |target: &str, permissions: &str| {
            Some(Device::Path {
                host: "/dev/a".into(),
                target: target.into(),
                permissions: permissions.into(),
            })
        };
        assert_eq!(Device::parse("/dev/a"), path("/dev/a", "rwm"));
        assert_eq!(Device::parse("/dev/a:r"), path("/dev/a", "r"));
        assert_eq!(Device::parse("/dev/a:/dev/b:rw"), path("/dev/b", "rw"));
        assert_eq!(
            Device::parse("nvidia.com/gpu=all"),
            Some(Device::Cdi("nvidia.com/gpu=all".into()))
        );
        assert_eq!([Device::parse("/dev/a:b"), Device::parse("kvm")], [None, None]);
    }
}
