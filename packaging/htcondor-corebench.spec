# The code is private to the command and compiled on install, so one package serves every Python.
%global share /usr/share/%{name}
%global __brp_python_bytecompile %{nil}
%global __brp_mangle_shebangs %{nil}

Name:           htcondor-corebench
Version:        @VERSION@
Release:        1
Summary:        Per-core CPU benchmark for HTCondor workers
License:        Apache-2.0
BuildArch:      noarch
AutoReqProv:    no

Requires:       condor >= 23.9
Requires:       python3-condor >= 23.9
Requires:       python3 >= 3.9
Requires:       python3-numpy >= 1:1.20
Requires:       python3-psutil >= 5.8
Requires:       python3-rich >= 11.2
Requires(pre):  condor
Requires(preun): findutils
Suggests:       python3-matplotlib

%description
A STARTD_CRON daemon that measures idle cores without slowing jobs, counts
cores and hardware threads, and publishes validated scores in the slot ads.

%prep

%build

%install
make install DESTDIR=%{buildroot}
install -d %{buildroot}/var/lib/condor/corebench

%check
PYTHONPATH=%{buildroot}%{share} python3 -Bc 'import corebench.cli.main'

%preun
find %{share} -path '*/__pycache__*' -delete || :

%posttrans
/usr/bin/python3 -I -m compileall -qf %{share} || :

%files
%license LICENSE
%doc README.md CHANGELOG.md docs
%config(noreplace) /etc/condor/config.d/90-corebench.conf
/usr/bin/condor_corebench
%{share}
/usr/lib/systemd/catalog/%{name}.catalog
/usr/lib/systemd/system/%{name}-boot.service
/usr/lib/systemd/system/condor.service.wants
/usr/share/man/man1/condor_corebench.1*
%dir %attr(0755, condor, condor) /var/lib/condor/corebench

%changelog
* @DATE@ htcondor-corebench maintainers <maintainers@users.noreply.htcondorcorebench.example> - @VERSION@-1
- See CHANGELOG.md.
