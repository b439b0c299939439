/* Questions about sixteen bytes at once. An answer has a bit for each byte, the first lowest.
 *
 * Every x86-64 has SSE2. Elsewhere, or with SANSIO_PORTABLE defined, two words do the same.
 */

#define BLOCK 16

#if !defined(SANSIO_PORTABLE) && (defined(__SSE2__) || defined(_M_X64))
#include <emmintrin.h>

typedef __m128i Block;

static inline Block
load_block(const char *at)
{
    return _mm_loadu_si128((const __m128i *)at);
}

static inline unsigned
not_ascii(Block block)
{
    return (unsigned)_mm_movemask_epi8(block);
}

static inline unsigned
either(Block block, char one, char other)
{
    return not_ascii(_mm_or_si128(_mm_cmpeq_epi8(block, _mm_set1_epi8(one)),
                                  _mm_cmpeq_epi8(block, _mm_set1_epi8(other))));
}

static inline unsigned
controls(Block block) /* The bytes below 0x20. */
{
    return not_ascii(_mm_cmpeq_epi8(_mm_min_epu8(block, _mm_set1_epi8(0x1F)), block));
}

static inline unsigned
at_least(Block block, unsigned char byte) /* `byte` is over 0x80. */
{
    return not_ascii(_mm_cmpeq_epi8(_mm_max_epu8(block, _mm_set1_epi8((char)byte)), block));
}

#else

typedef struct {
    uint64_t first, second;
} Block;

#define EACH(byte) (UINT64_C(0x0101010101010101) * (unsigned char)(byte))

static inline uint64_t
load_word(const char *at) /* Compilers make one load of this, whatever the byte order. */
{
    const unsigned char *b = (const unsigned char *)at;
    return b[0] | (uint64_t)b[1] << 8 | (uint64_t)b[2] << 16 | (uint64_t)b[3] << 24 |
           (uint64_t)b[4] << 32 | (uint64_t)b[5] << 40 | (uint64_t)b[6] << 48 |
           (uint64_t)b[7] << 56;
}

static inline Block
load_block(const char *at)
{
    return (Block){load_word(at), load_word(at + 8)};
}

static inline unsigned
top_bits(uint64_t word) /* The product gathers the top bit of each byte in its last byte. */
{
    return (unsigned)((word & EACH(0x80)) * UINT64_C(0x0002040810204081) >> 56);
}

static inline uint64_t
zeros(uint64_t word) /* Sets the top bit of each byte that is 0. */
{
    return ~(((word & EACH(0x7F)) + EACH(0x7F)) | word);
}

static inline unsigned
not_ascii(Block block)
{
    return top_bits(block.first) | top_bits(block.second) << 8;
}

static inline unsigned
either(Block block, char one, char other)
{
    return not_ascii((Block){zeros(block.first ^ EACH(one)) | zeros(block.first ^ EACH(other)),
                             zeros(block.second ^ EACH(one)) | zeros(block.second ^ EACH(other))});
}

static inline unsigned
controls(Block block)
{
    return not_ascii((Block){zeros(block.first & EACH(0xE0)), zeros(block.second & EACH(0xE0))});
}

static inline unsigned
at_least(Block block, unsigned char byte)
{
    uint64_t gap = EACH(0x100 - byte); /* Takes the low seven bits of `byte` up to 0x80. */
    return not_ascii((Block){((block.first & EACH(0x7F)) + gap) & block.first,
                             ((block.second & EACH(0x7F)) + gap) & block.second});
}

#endif

static inline unsigned
equal(Block block, char byte)
{
    return either(block, byte, byte);
}

static inline int
count_bits(unsigned bits) /* Of sixteen, by adding neighbours: SSE2 has no instruction for it. */
{
    bits -= bits >> 1 & 0x5555;
    bits = (bits & 0x3333) + (bits >> 2 & 0x3333);
    bits = (bits + (bits >> 4)) & 0x0F0F;
    return (bits + (bits >> 8)) & 0x1F;
}

#ifdef _MSC_VER
#include <intrin.h>
#endif

static inline int
lowest_bit(unsigned bits) /* Its index. There must be one. */
{
#ifdef _MSC_VER
    unsigned long index;
    _BitScanForward(&index, bits);
    return (int)index;
#else
    return __builtin_ctz(bits);
#endif
}
