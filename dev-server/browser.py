"""A real browser for tests. It needs selenium, from the dependency group `checks`."""

import os
import shutil

from selenium.webdriver import Firefox, FirefoxOptions, FirefoxService

from .programs import conda_prefix

# conda-forge's Firefox doesn't declare the desktop libraries that it loads, even when headless.
_PACKAGES = ["firefox", "geckodriver", "gtk3", "alsa-lib", "dbus"]


def headless_firefox() -> Firefox:
    """Start Firefox, to be used in a `with` block. It looks up no names: give it 127.0.0.1."""
    options = FirefoxOptions()
    options.add_argument("-headless")
    options.set_preference("network.dns.disabled", True)
    environment = dict(os.environ)
    driver = shutil.which("geckodriver")
    if driver is None:
        prefix = conda_prefix(_PACKAGES, advice="Install Firefox, and put `geckodriver` on PATH.")
        driver = str(prefix / "bin/geckodriver")
        options.binary_location = str(prefix / "bin/FirefoxApp/firefox")
        environment["LD_LIBRARY_PATH"] = str(prefix / "lib")
    return Firefox(options, FirefoxService(driver, env=environment))
