//! `acl_file`, and the users in `acl_store`.

use redis_agent::internals::model::secrets::acl;
use redis_agent::internals::model::{Settings, Topology};
use redis_agent::internals::secrets::plan::users;

use super::texts;

pub fn seeds() -> Vec<Vec<u8>> {
    texts(&[
        "# users\nuser app on >pw <old ~App:* &news +get -@admin (%R~log:* +set)\n",
        "\u{feff}USER default ON nopass\r\nuser ro reset db=1 allkeys\r\n",
    ])
}

pub fn check(bytes: &[u8]) {
    let settings = Settings::defaults(Topology::Standalone);
    let Ok(parsed) = acl::parse(bytes) else { return };
    let text: String = parsed.iter().map(|user| user.line() + "\n").collect();
    assert_eq!(acl::parse(text.as_bytes()).as_ref(), Ok(&parsed), "{text}");
    assert_eq!(text.matches(char::is_control).count(), parsed.len(), "{text}");
    assert!(parsed.iter().flat_map(|user| &user.rules).all(|rule| !rule.starts_with(['>', '<'])));

    let stored = users::merge_store(&settings, text.as_bytes(), &[]);
    if let Ok((theirs, _)) = users::admit(&settings, parsed, str::to_owned) {
        assert_eq!(acl::parse(&stored), Ok(theirs));
    }
}
