#pragma once

// Written by scripts/fit_math.py.

#include <array>
#include <cstdint>

namespace hotforge::kernel::math {

template <class T>
struct Tables;

template <>
struct Tables<float> {
  static constexpr std::array<float, 2> kLn2 = {0x1.62e430p-1, -0x1.05c610p-29};
  static constexpr std::array<float, 3> kHalfPi = {0x1.921fb6p+0, -0x1.777a5cp-25, -0x1.ee59dap-50};
  static constexpr std::array<float, 6> kExp = {0x1.000000p-1, 0x1.555556p-3,  0x1.5554e4p-5,
                                                0x1.1110e0p-7, 0x1.6d4920p-10, 0x1.a12a42p-13};
  static constexpr std::array<float, 4> kLog = {0x1.555556p-1, 0x1.9999ecp-2, 0x1.245c28p-2, 0x1.ddd4dap-3};
  static constexpr std::array<float, 4> kSin = {-0x1.555556p-3, 0x1.11110ep-7, -0x1.a01322p-13, 0x1.6d939ap-19};
  static constexpr std::array<float, 3> kCos = {0x1.555554p-5, -0x1.6c1280p-10, 0x1.9bacd6p-16};
  static constexpr std::array<float, 6> kAtan = {-0x1.555556p-2, 0x1.9998f2p-3,  -0x1.247348p-3,
                                                 0x1.c2d782p-4,  -0x1.51538ap-4, 0x1.5a2b0ep-5};
  static constexpr std::array<float, 7> kWiderAtan = {-0x1.555556p-2, 0x1.999972p-3, -0x1.248a80p-3, 0x1.c5ec7ep-4,
                                                      -0x1.691394p-4, 0x1.019faap-4, -0x1.c4009cp-6};
  static constexpr std::array<float, 6> kAsin = {0x1.555554p-3, 0x1.333728p-4, 0x1.6c98e4p-5,
                                                 0x1.075c94p-5, 0x1.9609c6p-7, 0x1.515348p-5};
  static constexpr std::array<float, 7> kErf = {0x1.06eba8p-3, -0x1.81273ep-2,  0x1.ce2d10p-4, -0x1.b7fabap-6,
                                                0x1.541270p-8, -0x1.a45088p-11, 0x1.4a5690p-14};
  static constexpr std::array<float, 11> kErfc = {0x1.1ba038p-1,   -0x1.7a9db6p-1, 0x1.a13388p-2, -0x1.44e474p-4,
                                                  -0x1.dcf67ap-6,  0x1.ab416cp-7,  0x1.1d1be0p-8, -0x1.dda97ap-10,
                                                  -0x1.ef41a6p-11, 0x1.3015dep-13, 0x1.06a174p-13};
  static constexpr std::array<float, 10> kErfInvCentre = {
      0x1.805c5ep+0,   0x1.f91e8ap-3,   -0x1.11c506p-8, -0x1.48650cp-10, 0x1.c9e970p-13,
      -0x1.4db186p-18, -0x1.d0eda0p-19, 0x1.f6a6f8p-22, 0x1.90e8acp-26,  -0x1.32e60ep-27};
  static constexpr std::array<float, 11> kErfInvTail = {
      0x1.6a9efcp+1,  0x1.006dcap+0,   0x1.358100p-7,   -0x1.f4eb7ep-8, 0x1.74bff8p-8,  -0x1.d31288p-9,
      0x1.82783ep-10, -0x1.0b428ep-13, -0x1.1f9d2cp-12, 0x1.5b87aep-13, -0x1.11c3d0p-15};
  static constexpr std::array<float, 11> kRootOfErfc = {0x1.9620d8p-2,  -0x1.0bf0e2p-1, 0x1.6cc434p-3,  0x1.ece86ap-5,
                                                        -0x1.7940c2p-5, -0x1.51d294p-8, 0x1.6984c8p-7,  -0x1.a61f06p-9,
                                                        0x1.43e438p-13, 0x1.4a4212p-14, -0x1.6845d8p-17};
};

template <>
struct Tables<double> {
  static constexpr std::array<double, 2> kLn2 = {0x1.62e42fefa39efp-1, 0x1.abc9e3b39803fp-56};
  static constexpr std::array<double, 3> kHalfPi = {0x1.921fb54442d18p+0, 0x1.1a62633145c07p-54,
                                                    -0x1.f1976b7ed8fbcp-110};
  static constexpr std::array<double, 11> kExp = {0x1.000000p-1,         0x1.5555555555557p-3,  0x1.5555555555556p-5,
                                                  0x1.111111110ff87p-7,  0x1.6c16c16c16212p-10, 0x1.a01a01aca0134p-13,
                                                  0x1.a01a01a741b36p-16, 0x1.71ddffef9e7b1p-19, 0x1.27e4da1a3ca92p-22,
                                                  0x1.af52906239de4p-26, 0x1.1f75ab9f9f90ep-29};
  static constexpr std::array<double, 8> kLog = {0x1.5555555555555p-1, 0x1.9999999999a39p-2, 0x1.2492492476a1ap-2,
                                                 0x1.c71c7201a55d7p-3, 0x1.745cf8e4bba1bp-3, 0x1.3b1c3c1c81c8fp-3,
                                                 0x1.0fbde0f4ad17bp-3, 0x1.0c0aff044a970p-3};
  static constexpr std::array<double, 7> kSin = {-0x1.5555555555555p-3, 0x1.1111111111110p-7,   -0x1.a01a01a0197b6p-13,
                                                 0x1.71de3a5432adep-19, -0x1.ae6453c4a3e65p-26, 0x1.6121425bdd148p-33,
                                                 -0x1.aaf4c3626bdd9p-41};
  static constexpr std::array<double, 6> kCos = {0x1.5555555555555p-5,  -0x1.6c16c16c168d0p-10,
                                                 0x1.a01a019f2bd7bp-16, -0x1.27e4f9eb9238ep-22,
                                                 0x1.1eeb3bafbb15dp-29, -0x1.905db35e3081ap-37};
  static constexpr std::array<double, 13> kAtan = {
      -0x1.5555555555555p-2, 0x1.99999999998e1p-3,  -0x1.2492492488296p-3, 0x1.c71c71c01b24cp-4,  -0x1.745d16026efd7p-4,
      0x1.3b138e6372dcap-4,  -0x1.110ea50256abfp-4, 0x1.e1a7b2562efc5p-5,  -0x1.ad44da04adea3p-5, 0x1.7b20b751c966ap-5,
      -0x1.37d750492dd9bp-5, 0x1.99b4e0c058248p-6,  -0x1.2dfbaab9786efp-7};
  static constexpr std::array<double, 14> kWiderAtan = {
      -0x1.5555555555555p-2, 0x1.99999999998f4p-3,  -0x1.2492492489ed3p-3, 0x1.c71c71c1ca4d5p-4,  -0x1.745d1662ce086p-4,
      0x1.3b139a78ff407p-4,  -0x1.110f94ab80c7fp-4, 0x1.e1bfeca337088p-5,  -0x1.ae17426264450p-5, 0x1.7ff493a39e98cp-5,
      -0x1.4ac3060184fc4p-5, 0x1.f87fa430d4b58p-6,  -0x1.203e263495ce3p-6, 0x1.5d84bda742915p-8};
  static constexpr std::array<double, 15> kAsin = {
      0x1.5555555555555p-3, 0x1.3333333333201p-4,  0x1.6db6db6dda07ep-5, 0x1.f1c71c5857137p-6,  0x1.6e8ba7b5f70ecp-6,
      0x1.1c4e39b3d0989p-6, 0x1.c9ae177ff56e1p-7,  0x1.79804300ef039p-7, 0x1.492327f4d5bedp-7,  0x1.af0f97f177c88p-8,
      0x1.fe51a73fa51cfp-7, -0x1.4619a9cddeb1ep-6, 0x1.fe9d93ee63257p-5, -0x1.1efb645c9c0e2p-4, 0x1.bf199d84a11f1p-5};
  static constexpr std::array<double, 13> kErf = {
      0x1.06eba8214db69p-3,  -0x1.812746b0379e6p-2,  0x1.ce2f21a042b30p-4,  -0x1.b82ce31284e00p-6,
      0x1.565bcd0dbaa38p-8,  -0x1.c02db3dac435fp-11, 0x1.f9a321d5b8e1ep-14, -0x1.f4d1e3183f7aep-17,
      0x1.b9df224ca4b97p-20, -0x1.5f1ecb6f0764cp-23, 0x1.f7b4bf3b13964p-27, -0x1.389d4f2641625p-30,
      0x1.05ffd737fb32ep-34};
  static constexpr std::array<double, 24> kErfc = {
      0x1.dd2c8b74febf6p-2,   -0x1.7d8f1c4524742p-1,  0x1.8d4ecb405c604p-1,   -0x1.47938f4c73127p-1,
      0x1.c0398cb6f17d0p-2,   -0x1.00428c8fe8442p-2,  0x1.e1a956431ccb9p-4,   -0x1.625ed0992a3a4p-5,
      0x1.63f2604a08708p-7,   -0x1.a2bedc8f0eea9p-11, -0x1.77d653f5b44abp-11, 0x1.4dcd89b5be568p-12,
      -0x1.1ed6e755c5f4ep-16, -0x1.09ef374878035p-15, 0x1.36c17bbad95f9p-17,  0x1.21f17dbfe27cbp-19,
      -0x1.a7fef72753769p-20, -0x1.4a26ed258151bp-24, 0x1.f6f1318af608bp-23,  -0x1.788a92f8937bcp-28,
      -0x1.2b57ae31076d9p-25, -0x1.559dea4156776p-31, 0x1.24e48a4c65837p-28,  0x1.d1c14e2a30f61p-31};
  static constexpr std::array<double, 22> kErfInvCentre = {
      0x1.805c5cfcedef5p+0,   0x1.f91e8993f0d14p-3,   -0x1.11c3c302dfaf0p-8,  -0x1.4863cdfb61517p-10,
      0x1.c9b437ed0080cp-13,  -0x1.4f47fe73684ebp-18, -0x1.ca9227b0a062dp-19, 0x1.01037e3d97bd8p-21,
      0x1.ccff528c03084p-27,  -0x1.752fdb81693a7p-27, 0x1.f2cd342e3526fp-31,  0x1.0704eb5764939p-33,
      -0x1.11a0e5e08c336p-35, 0x1.008e1e14bcf63p-40,  0x1.2e67836f4afd5p-41,  -0x1.56c08cc65ee02p-44,
      -0x1.c9dd7964db247p-49, 0x1.10f9a3abd03bcp-49,  -0x1.d3896566661f1p-54, -0x1.eb8684d3967aap-56,
      0x1.7692a18a39c86p-59,  0x1.847e944433021p-63};
  static constexpr std::array<double, 24> kErfInvTail = {
      0x1.6a9efbd66eae6p+1,   0x1.006dca7a9c22ap+0,   0x1.3582c8114bbc9p-7,   -0x1.f4f1c6f0c0cadp-8,
      0x1.7495888ecd6fbp-8,   -0x1.d2754fd21e595p-9,  0x1.84f3ed5e872d7p-10,  -0x1.38430fc2cef8dp-13,
      -0x1.28e09dc59e7dcp-12, 0x1.aeffe1c61e2c5p-13,  -0x1.85bdbe333d811p-15, -0x1.7fbef130d7728p-16,
      0x1.70050d4fa5546p-16,  -0x1.8f29aa7f952e6p-18, -0x1.bc3cca69a6897p-20, 0x1.0c825d753fce4p-19,
      -0x1.57cf33dbad3bfp-21, -0x1.58bd1b235b1f6p-24, 0x1.5fd8c3bbc4b44p-23,  -0x1.10f19beee7622p-24,
      -0x1.f7534de22a6acp-32, 0x1.6d083fd8d2397p-27,  -0x1.22c8c73c2dd4dp-28, 0x1.40792a7635682p-31};
  static constexpr std::array<double, 19> kErfInvFarTail = {
      0x1.3664ddd1ad7fbp+2,  0x1.02a30d1fba10dp+0,   -0x1.22ea5df1c5059p-13, -0x1.c2f36aa248aeap-13,
      0x1.3ebf4ef9a4d2ep-14, -0x1.4a348fc2c46d2p-16, 0x1.2fbcfe7a995a5p-18,  -0x1.0a9073bca0b22p-20,
      0x1.ebe27ddf44c79p-23, -0x1.2227296c17024p-24, 0x1.f2980d5ee3284p-26,  -0x1.0612a3c946ff2p-26,
      0x1.0c8ba21edd728p-27, -0x1.dd21cff5a1426p-29, 0x1.6b50dffc6876dp-30,  -0x1.e10f234323a87p-32,
      0x1.244ceff7a33ccp-34, 0x1.7934134aef5e9p-35,  -0x1.5a60cd00c0f4cp-36};
  static constexpr std::array<double, 2> kTwoThirds = {0x1.5555555555555p-1, 0x1.5555555555555p-55};
  static constexpr std::array<double, 8> kPreciseLog = {
      0x1.999999999999ap-2, 0x1.2492492492522p-2, 0x1.c71c71c6ea5acp-3, 0x1.745d177ad436ap-3,
      0x1.3b1395b82701cp-3, 0x1.1118cd6725209p-3, 0x1.df7ba1f47fdabp-4, 0x1.e03a7acf0ecfep-4};
  static constexpr std::array<double, 8> kSinPi = {-0x1.a51a6625307d3p+0,  0x1.9f9cb402bc45dp-1,  -0x1.86a8e4720c749p-3,
                                                   0x1.ac6805cdf308ap-6,   -0x1.33816a0620ac5p-9, 0x1.3746c57917ca7p-13,
                                                   -0x1.d3f28cd7ed530p-18, 0x1.080d6f89e0a7bp-22};
  static constexpr std::array<double, 21> kLgammaNearTwo = {
      0x1.b0ee6072093cep-2,   0x1.4a34cc4a60fa6p-2,   -0x1.13e001a557610p-4,  0x1.51322ac7d8464p-6,
      -0x1.e404fc21887fap-8,  0x1.7add6eadd4b97p-9,   -0x1.38ac5c339c1dap-10, 0x1.0b36af4fd9c71p-11,
      -0x1.d3fd45131d8b7p-13, 0x1.a12800dd9f4dfp-14,  -0x1.78df8e0381d85p-15, 0x1.57f3191066647p-16,
      -0x1.3cf38c6d207e7p-17, 0x1.29132b753786cp-18,  -0x1.f4f629dfde7a7p-20, 0x1.0f10d9d1a51c0p-20,
      -0x1.4782a679399dap-20, -0x1.e63880d5661acp-20, -0x1.5a24cbb1cf0ebp-19, -0x1.a3a22e38305ddp-20,
      -0x1.0928bd771dab4p-21};
  static constexpr std::array<double, 8> kStirling = {
      0x1.5555555555555p-4,  -0x1.6c16c16c09af7p-9,  0x1.a01a0128cdeaap-11, -0x1.3813189ae5febp-11,
      0x1.b9244579d8561p-11, -0x1.f127965e18955p-10, 0x1.72dec9c345cafp-8,  -0x1.ce992189d7bddp-7};
  static constexpr std::array<double, 1> kStirlingOffset = {0x1.acfe390c97d69p-2};
  static constexpr std::array<double, 2> kDigammaRoot = {0x1.d8b618d5af8fep-2, -0x1.1e563779a1f5bp-56};
  static constexpr std::array<double, 23> kDigammaNearRoot = {
      0x1.e6f0cbb873616p-1,  -0x1.b1cb63005ee98p-2,  0x1.eca189b8e6f6dp-3,  -0x1.2feeeb98a78eap-3,
      0x1.8512e5903903ep-4,  -0x1.fb44202a2306bp-5,  0x1.4de9aa1779d23p-5,  -0x1.b9f8b11bfd3d0p-6,
      0x1.2564717896ec2p-6,  -0x1.863563f44f303p-7,  0x1.03c0adafa5336p-7,  -0x1.5a06a5d662cb4p-8,
      0x1.cd2011454e3d1p-9,  -0x1.336dbe66757c8p-9,  0x1.99d3f5c0e070dp-10, -0x1.0fb38d217b800p-10,
      0x1.6a3e76064ae6cp-11, -0x1.fd8e50abf2196p-12, 0x1.53b2342e169e3p-12, -0x1.2fae5cb379bf2p-13,
      0x1.94e73cae6567ep-14, -0x1.75c084e78a4cdp-13, 0x1.f255c46967170p-14};
  static constexpr std::array<double, 7> kDigammaFar = {
      0x1.5555555555539p-4, -0x1.1111111050bc0p-7, 0x1.04103d9afd066p-8, -0x1.110e237426d24p-8,
      0x1.ef457426890f3p-8, -0x1.48a090ee1cc81p-6, 0x1.b06730170eba6p-5};
};

/// The bits of 2 / pi, after one word of zeros for its integer part.
constexpr std::array<uint64_t, 21> kTwoOverPi = {
    0x0000000000000000, 0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041, 0xfe5163abdebbc561,
    0xb7246e3a424dd2e0, 0x06492eea09d1921c, 0xfe1deb1cb129a73e, 0xe88235f52ebb4484, 0xe99c7026b45f7e41,
    0x3991d639835339f4, 0x9c845f8bbdf9283b, 0x1ff897ffde05980f, 0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7,
    0x4f463f669e5fea2d, 0x7527bac7ebe5f17b, 0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b6bab,
    0xf0cfbc209af4361d};

}  // namespace hotforge::kernel::math
