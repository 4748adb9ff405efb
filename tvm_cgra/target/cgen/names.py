"""C identifiers for names that may be any text."""

from __future__ import annotations

import contextlib
import itertools
import re
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from tvm import tirx

from tvm_cgra.errors import CgraError
from tvm_cgra.ir.visit import location_of

_MAX_LENGTH = 60

# The header is also read as C++, and after any standard header.
_KEYWORDS_AND_MACROS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await
    co_return co_yield compl concept const const_cast consteval constexpr constinit continue
    decltype default defined delete do double dynamic_cast else enum explicit export extern false
    float for friend goto if inline int long mutable namespace new noexcept not not_eq nullptr
    operator or or_eq private protected public register reinterpret_cast requires restrict return
    short signed sizeof static static_assert static_cast struct switch template this thread_local
    throw true try typedef typeid typename typeof typeof_unqual union unsigned using virtual void
    volatile while xor xor_eq
    BUFSIZ EOF FILE I INFINITY NAN NULL assert complex errno i386 imaginary linux noreturn offsetof
    stderr stdin stdout unix unreachable
"""
_MATH = """
    acos acosh asin asinh atan atan2 atanh cbrt ceil conj copysign cos cosh drem erf erfc exp exp10
    exp2 expm1 fabs fdim finite floor fma fmax fmin fmod frexp gamma hypot ilogb isinf isnan j0 j1
    jn ldexp lgamma llrint llround log log10 log1p log2 logb lrint lround modf nan nearbyint
    nextafter nexttoward pow pow10 remainder remquo rint round roundeven scalb scalbln scalbn
    signbit significand sin sincos sinh sqrt tan tanh tgamma trunc y0 y1 yn arg abs real imag proj
"""
# What a firmware already defines, and headers that NAME.h would hide on the include path.
_LIBRARY = """
    abort access aligned_alloc alloca atexit atof atoi atol atoll bcmp bcopy brk bsearch bzero
    calloc clearerr clock close ctime ctermid cuserid difftime div dprintf edata end environ etext
    execl execle execlp execv execve execvp exit fclose fdopen feof ferror fflush ffs ffsl ffsll
    fgetc fgetpos fgets fileno flockfile fmemopen fopen fork fprintf fputc fputs fread free freopen
    fscanf fseek fseeko fsetpos fstat ftell ftello fwrite getc getchar getdelim getenv getline
    getpid gets gettext getw gmtime imaxabs index iprintf isalnum isalpha isascii isatty isblank
    iscntrl isdigit isfinite isgraph islower isnormal isprint ispunct isspace isupper isxdigit kill
    labs ldiv link llabs lldiv localtime longjmp lseek main malloc memchr memcmp memcpy memmove
    mempcpy memset mktime open pclose perror popen posix_memalign printf putc putchar puts putw
    qsort raise rand random read realloc remove rename rewind rindex sbrk scanf select setbuf setjmp
    setlocale setvbuf signal sleep snprintf sprintf srand sscanf stat stpcpy stpncpy strcasecmp
    strcat strchr strcmp strcoll strcpy strcspn strdup strerror strfmon strftime strlen strncasecmp
    strncat strncmp strncpy strndup strnlen strpbrk strrchr strspn strstr strtod strtof strtok
    strtol strtoll strtoul strtoull strxfrm system tempnam time times tmpfile tmpnam toascii tolower
    toupper ungetc unlink vfprintf vfscanf vprintf vscanf vsnprintf vsprintf vsscanf wait write
    ctype features fenv inttypes limits locale math newlib picolibc reent std stdarg stdbool stddef
    stdint stdio stdlib string strings unistd wchar
    bitfield core_v_mini_mcu csr dma error gpio handler hart memory mmio soc_ctrl strela syscalls
    uart
"""
MATH_FUNCTIONS = frozenset(_MATH.split())
_RESERVED = frozenset(_KEYWORDS_AND_MACROS.split())
_RESERVED_PATTERN = re.compile(
    r"(\d|_|cgra_|CGRA_|SEEK_).*|.*_(t|POOL_BYTES)|[A-Z0-9_]+_(MAX|MIN|C|WIDTH|BIT)|M_[A-Z0-9_]*[A-Z]\d*|"
)
_RESERVED_GLOBALLY = frozenset(_LIBRARY.split()) | {
    f"{prefix}{name}{suffix}"
    for name in MATH_FUNCTIONS
    for prefix in ("", "c")
    for suffix in ("", "f", "l")
}


def function_name(name: str) -> str:
    """The C name of a kernel, which also names its files."""
    plain = _plain(name)
    if plain != name:
        # Kernels whose names differ only in what was dropped must still link together.
        plain += f"_{zlib.crc32(name.encode(errors='replace')) & 0xFFFF:04x}"
    if _is_reserved(plain) or plain.lower() in _RESERVED_GLOBALLY:
        return _unreserved("kernel_", plain)
    return plain


class Names:
    """The identifiers of the variables in scope, none hiding another."""

    def __init__(self) -> None:
        self._names: dict[tirx.Var, str] = {}
        self._was_read: dict[str, bool] = {}
        self._numbers: dict[str, int] = {}
        """For each stem, the number to try next."""
        self._undo: list[Callable[[], object]] = []

    def __getitem__(self, var: tirx.Var) -> str:
        if var not in self._names:
            raise CgraError(f"{var.name} is used where it is not defined", location_of(var))
        return self._names[var]

    def read(self, var: tirx.Var) -> str:
        self._was_read[self[var]] = True
        return self[var]

    def was_read(self, name: str) -> bool:
        return self._was_read[name]

    def declare(self, var: tirx.Var) -> str:
        self.bind(var, self.fresh(str(var.name)))
        return self[var]

    def bind(self, var: tirx.Var, name: str) -> None:
        self._set(self._names, var, name)

    def fresh(self, hint: str) -> str:
        stem = _plain(hint.lstrip("%"))
        if _is_reserved(stem):
            stem = _unreserved("v" if stem[:1].isdigit() else "v_", stem)
        for number in itertools.count(self._numbers.get(stem, 0)):
            name = f"{stem}_{number}" if number else stem
            name = _unreserved("v_", name) if _is_reserved(name) else name
            if name not in self._was_read:
                break
        self._set(self._numbers, stem, number + 1)
        self._set(self._was_read, name, False)
        return name

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """A C block: the names declared in it are free again after it."""
        outer = len(self._undo)
        yield
        while len(self._undo) > outer:
            self._undo.pop()()

    def _set(self, table: dict[Any, Any], key: Any, value: Any) -> None:
        if key in table:
            self._undo.append(partial(table.__setitem__, key, table[key]))
        else:
            self._undo.append(partial(table.pop, key))
        table[key] = value


def _plain(name: str) -> str:
    return re.sub(r"\W", "_", name[:_MAX_LENGTH], flags=re.ASCII)


def _is_reserved(name: str) -> bool:
    return name in _RESERVED or _RESERVED_PATTERN.fullmatch(name) is not None


def _unreserved(prefix: str, name: str) -> str:
    name = prefix + name.lstrip("_")
    return f"{name}_" if _is_reserved(name) else name
