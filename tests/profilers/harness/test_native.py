from dslc.profilers.harness.native import name_processor


def x86(family, model):
    return (
        f"processor\t: 0\ncpu family\t: {family}\nmodel\t\t: {model}\nmodel name\t: AMD  EPYC\npower management:\n\n"
        * 2
    )


def test_generations_that_share_a_name_are_different_processors():
    assert name_processor(x86(23, 49)) == "AMD EPYC (family 23, model 49)"
    assert name_processor(x86(25, 1)) == "AMD EPYC (family 25, model 1)"


def test_an_arm_core_is_known_by_its_part():
    assert name_processor("CPU implementer\t: 0x41\nCPU part\t: 0xd0c\n").endswith(" (implementer 0x41, part 0xd0c)")
