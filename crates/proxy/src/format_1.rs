//! The routes, as the first release stored them.

use ipc::DataDir;

use crate::frozen;
use crate::proxies::stored_routes;

#[test]
fn they_open_whole() {
    let folder = tempfile::tempdir().unwrap();
    frozen::lay(folder.path());
    let routes = stored_routes(&DataDir::new(folder.path()).unwrap(), frozen::BOOT);
    frozen::assert_whole(&frozen::json("run/routes.json"), routes);
}
