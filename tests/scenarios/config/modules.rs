//! The modules that an image ships.

use std::process::Command;

use redis_agent_tests::*;

use super::{build_module, refused};

#[test]
fn the_images_modules_are_loaded_with_their_arguments() {
    for server in Server::spread() {
        let lab = Lab::new(&server);
        let pod = lab.pod("a");
        build_module(&lab, &pod.dir().join("sample.so"));
        pod.set("modules_dirs", [pod.dir()])
            .set("module_args", ["sample=A B"])
            .start_part(Part::Launch);
        let modules: String = pod.redis().query(&["INFO", "modules"]).unwrap();
        assert!(modules.contains("name=sample,ver=42"), "{modules}");
    }
}

#[test]
fn a_user_may_be_given_a_command_of_the_images_module() {
    for server in Server::spread() {
        let lab = Lab::new(&server);
        let pod = lab.pod("a");
        build_module(&lab, &pod.dir().join("sample.so"));
        pod.secrets().write("users.acl", "user app on >p +sample.write");
        pod.set("acl_file", pod.secrets().path("users.acl")).set("modules_dirs", [pod.dir()]);
        let users: Vec<String> =
            pod.start_part(Part::Launch).redis().query(&["ACL", "LIST"]).unwrap();
        assert!(users.iter().any(|user| user.contains("+sample.write")), "{users:?}");
        pod.crash().set("modules_dirs", "none");
        refused(&pod, 2).assert_says("+sample.write");
    }
}

#[test]
fn isolated_modules_are_found_where_each_image_keeps_them() {
    let lab = Lab::isolated(&Server::newest());
    let pod = lab.pod("a");
    let built = pod.dir().join("built");
    build_module(&lab, &built);
    // The lab's mounts are private, so these layers over the machine's directories are too.
    let layer = r#"mkdir -p "$1" && mount -t tmpfs layer "$1" && mkdir "$1/upper" "$1/work" &&
        mount -t overlay layer -o "lowerdir=$0,upperdir=$1/upper,workdir=$1/work" "$0""#;
    for (name, dir) in [("opt", "/opt"), ("lib", "/usr/lib")] {
        let mut mount = Command::new("sh");
        lab.spawn(mount.args(["-c", layer, dir]).arg(lab.dir().join(name))).finish().assert_ok();
    }
    let place = |path: &str, bytes: &[u8]| {
        std::fs::create_dir_all(std::path::Path::new(path).parent().unwrap()).unwrap();
        // The copy gives it the mode of a module.
        std::fs::copy(&built, path).and_then(|_| std::fs::write(path, bytes)).unwrap();
    };
    place("/opt/redis-stack/lib/libredisgears_v8_plugin.so", b"no module");
    pod.set_env("REDISJSON_ARGS", "A B C");
    for (path, version) in [
        ("/usr/lib/valkey/libjson.so", 40),
        ("/opt/bitnami/redis/lib/redis/modules/rejson.so", 40),
        ("/opt/redis-stack/lib/rejson.so", 43),
        ("/opt/redis-stack/lib/redisgears.so", 42),
    ] {
        place(path, &std::fs::read(&built).unwrap());
        let modules: String =
            pod.start_part(Part::Launch).redis().query(&["INFO", "modules"]).unwrap();
        assert!(modules.contains(&format!("name=sample,ver={version}")), "{path}: {modules}");
        pod.crash();
        std::fs::remove_file(path).unwrap();
    }
    lab.spawn(Command::new("umount").args(["-l", "/opt", "/usr/lib"])).finish().assert_ok();
}
