# `make install`, `uninstall`, `dist` and `deb`. Included by the Makefile.

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
SBINDIR ?= $(PREFIX)/sbin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
DATADIR ?= $(PREFIX)/share
DOCDIR ?= $(DATADIR)/doc/npyfs
MANDIR ?= $(DATADIR)/man
PKGCONFIGDIR ?= $(LIBDIR)/pkgconfig
BASHDIR ?= $(DATADIR)/bash-completion/completions
ZSHDIR ?= $(DATADIR)/zsh/site-functions
INSTALL ?= install
LDCONFIG ?= ldconfig

.PHONY: install uninstall dist deb

HEADERS := $(wildcard include/npyfs/*.h)
PAGES := $(notdir $(wildcard man/*.[1-8]))
# mount(8) runs these for the types fuse.npyfs and npyfs.
MOUNT_HELPERS := mount.fuse.npyfs mount.npyfs

page_folder = $(DESTDIR)$(MANDIR)/man$(subst .,,$(suffix $1))
# The other names in a page's NAME section, as files.
page_aliases = $(filter-out $(PAGES),$(addsuffix $(suffix $1),$(shell \
	sed -n '/^\.Sh NAME/,/^\.Nd/s/^\.Nm \([^ ]*\).*/\1/p' man/$1)))

define install_page
	$(INSTALL) -D -m 644 -t "$(call page_folder,$1)" man/$1
	@for name in $(call page_aliases,$1); do ln -sf $1 "$(call page_folder,$1)/$$name" || exit; done

endef

# Only root can refresh the loader's cache, and a staged install is not yet where it will run.
refresh_loader = $(if $(DESTDIR),,[ "$$(id -u)" != 0 ] || $(LDCONFIG) || true)

install: all
	$(INSTALL) -D -m 755 -t "$(DESTDIR)$(BINDIR)" $(BUILD)/npyfs
	$(INSTALL) -D -m 644 -t "$(DESTDIR)$(LIBDIR)" $(BUILD)/$(SONAME) $(BUILD)/libnpyfs.a
	ln -sf $(SONAME) "$(DESTDIR)$(LIBDIR)/libnpyfs.so"
	$(INSTALL) -D -m 644 -t "$(DESTDIR)$(INCLUDEDIR)" include/npyfs.h
	$(INSTALL) -D -m 644 -t "$(DESTDIR)$(INCLUDEDIR)/npyfs" $(HEADERS)
	sed -e 's|@PREFIX@|$(PREFIX)|; s|@VERSION@|$(VERSION)|; s|@LIBS@|$(strip $(LDLIBS))|' \
		-e 's|@LIBDIR@|$(patsubst $(PREFIX)/%,$${prefix}/%,$(LIBDIR))|' \
		-e 's|@INCLUDEDIR@|$(patsubst $(PREFIX)/%,$${prefix}/%,$(INCLUDEDIR))|' \
		scripts/npyfs.pc.in | $(INSTALL) -D -m 644 /dev/stdin "$(DESTDIR)$(PKGCONFIGDIR)/npyfs.pc"
	$(foreach page,$(PAGES),$(call install_page,$(page)))
	$(INSTALL) -D -m 644 -t "$(DESTDIR)$(DOCDIR)" NOTICE
	$(INSTALL) -D -m 644 scripts/completion/npyfs.bash "$(DESTDIR)$(BASHDIR)/npyfs"
	$(INSTALL) -D -m 644 scripts/completion/npyfs.zsh "$(DESTDIR)$(ZSHDIR)/_npyfs"
	[ -d "$(DESTDIR)$(SBINDIR)" ] || $(INSTALL) -d "$(DESTDIR)$(SBINDIR)"
	for name in $(MOUNT_HELPERS); do \
		ln -sfr "$(DESTDIR)$(BINDIR)/npyfs" "$(DESTDIR)$(SBINDIR)/$$name" || exit; done
	$(refresh_loader)

uninstall:
	$(RM) $(MOUNT_HELPERS:%="$(DESTDIR)$(SBINDIR)/%") "$(DESTDIR)$(BINDIR)/npyfs"
	$(RM) $(foreach name,$(SONAME) libnpyfs.so libnpyfs.a,"$(DESTDIR)$(LIBDIR)/$(name)")
	$(RM) "$(DESTDIR)$(INCLUDEDIR)/npyfs.h" $(HEADERS:include/%="$(DESTDIR)$(INCLUDEDIR)/%")
	$(RM) "$(DESTDIR)$(DOCDIR)/NOTICE"
	for folder in "$(DESTDIR)$(INCLUDEDIR)/npyfs" "$(DESTDIR)$(DOCDIR)"; do \
		[ ! -d "$$folder" ] || rmdir --ignore-fail-on-non-empty "$$folder" || exit; done
	$(RM) "$(DESTDIR)$(PKGCONFIGDIR)/npyfs.pc"
	@$(RM) $(foreach page,$(PAGES),$(foreach name,$(page) $(call page_aliases,$(page)),\
		"$(call page_folder,$(page))/$(name)"))
	$(RM) "$(DESTDIR)$(BASHDIR)/npyfs" "$(DESTDIR)$(ZSHDIR)/_npyfs"
	$(refresh_loader)

DIST_FILES := $(wildcard Makefile NOTICE README.md pyproject.toml include man scripts src tests \
	.ci .clang-format .clang-tidy .gitignore)

dist:
	@mkdir -p $(BUILD)
	tar --create --gzip --file $(BUILD)/npyfs-$(VERSION).tar.gz \
		--transform 's|^|npyfs-$(VERSION)/|S' --sort=name --owner=0 --group=0 --numeric-owner \
		--mode=u+w,go-w,a+rX $(if $(SOURCE_DATE_EPOCH),--mtime=@$(SOURCE_DATE_EPOCH)) \
		--exclude=__pycache__ --exclude='*.egg-info' --exclude='.*_cache' $(DIST_FILES)

DEB_ROOT = $(BUILD)/deb/debian/npyfs

deb: all
	$(RM) -r $(BUILD)/deb
	umask 022 && $(MAKE) install DESTDIR=$(DEB_ROOT) PREFIX=/usr \
		LIBDIR=/usr/lib/$$(dpkg-architecture -qDEB_HOST_MULTIARCH) \
		ZSHDIR=/usr/share/zsh/vendor-completions
	scripts/pack-deb $(BUILD)/deb $(VERSION) $(BUILD)
