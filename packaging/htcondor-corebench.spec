# The code is private to the command and compiled on install, so one package serves every Python.
%global share /usr/share/%{name}
%global __brp_python_bytecompile %{nil}
%global __brp_mangle_shebangs %{nil}

# EL8's own Python is 3.6, and HTCondor's bindings exist there only for it. So `--with el8` uses Python 3.9,
# and packs the wheels that `make rpm-el8` has put in libraries/, as their makers built them.
%bcond_with el8
%if %{with el8}
%global python /usr/bin/python3.9
%global libraries /usr/lib64/%{name}
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w1.gzdio
%else
%global python /usr/bin/python3
%endif

Name:           htcondor-corebench
Version:        @VERSION@
Release:        1%{?with_el8:.el8}
Summary:        Per-core CPU benchmark for HTCondor workers
AutoReqProv:    no

Requires:       condor >= 23.9
%if %{with el8}
License:        Apache-2.0 AND BSD-2-Clause AND BSD-3-Clause AND MIT
Requires:       python39
%else
License:        Apache-2.0
BuildArch:      noarch
Requires:       python3-condor >= 23.9
Requires:       python3 >= 3.9
Requires:       python3-numpy >= 1:1.20
Requires:       python3-psutil >= 5.8
Requires:       python3-rich >= 11.2
Suggests:       python3-matplotlib
%endif
Requires(pre):  condor
Requires(preun): findutils

%description
A STARTD_CRON daemon that measures idle cores without slowing jobs, counts
cores and hardware threads, and publishes validated scores in the slot ads.

%prep

%build

%install
make install DESTDIR=%{buildroot}
%if %{with el8}
install -d %{buildroot}/usr/lib64
cp -r libraries %{buildroot}%{libraries}
sed -i '1s|/usr/bin/python3|%{python}|; s|sys.path.insert(0, \(.*\))|sys.path[:0] = [\1, "%{libraries}"]|' \
    %{buildroot}/usr/bin/condor_corebench
%endif
install -d %{buildroot}/var/lib/condor/corebench

%check
PYTHONPATH=%{buildroot}%{share} ${PYTHON:-python3} -Bc 'import corebench.cli.main'

%preun
find %{share} %{?libraries} -path '*/__pycache__*' -delete || :

%posttrans
%{python} -I -m compileall -qf %{share} %{?libraries} || :

%files
%license LICENSE
%doc README.md CHANGELOG.md docs
%config(noreplace) /etc/condor/config.d/90-corebench.conf
/usr/bin/condor_corebench
%{share}
%{?libraries}
/usr/lib/systemd/catalog/%{name}.catalog
/usr/lib/systemd/system/%{name}-boot.service
/usr/lib/systemd/system/condor.service.wants
/usr/share/man/man1/condor_corebench.1*
%dir %attr(0755, condor, condor) /var/lib/condor/corebench

%changelog
* @DATE@ htcondor-corebench maintainers <maintainers@users.noreply.htcondorcorebench.example> - @VERSION@-1
- See CHANGELOG.md.
