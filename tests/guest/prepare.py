"""What an admin does to the image before its first boot."""

from tests.system.pool import BASE, CONFIG_D, script, sh, stock


def prepare():
    sh("useradd", "--create-home", "alice")
    sh("systemd-machine-id-setup")
    site = script("/usr/local/bin/site-cron", "echo 'SiteRan = true'")
    # Two CPUs, since the host has no more to emulate a whole-node run with.
    (CONFIG_D / "10-pool.conf").write_text(f"""{BASE}{stock()}
        NUM_CPUS = 2
        STARTD_CRON_JOBLIST = SITE
        STARTD_CRON_SITE_EXECUTABLE = {site}
        STARTD_CRON_SITE_PERIOD = 1h
    """)
    sh("dpkg", "--install", "/root/first.deb")
    sh("python3", "-m", "compileall", "-q", "tests", "plugin")
