package dev.agentquota.limit;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;

import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class ConcurrencySettingTest {

    @ParameterizedTest
    @CsvSource(delimiter = '|', textBlock = """
            8                 | 8
            1,000             | 1000
            8 calls           | 8
            8, 80GB           | 8, 80 gb
            8;0.5 gpu         | 8, 0.5 gpu
            400k input_tokens | 400000 input-tokens
            AUTO              | auto
            auto, max: 64     | auto max 64
            auto (max 64)     | auto max 64
            auto, 80 gb       | auto, 80 gb
            Unlimited gb      | unlimited gb
            """)
    void parsesToCanonicalText(String text, String expected) {
        assertThat(ConcurrencySetting.parse(text)).hasToString(expected).isEqualTo(ConcurrencySetting.parse(expected));
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', textBlock = """
            1.5           | a whole number
            8/s           | no period
            many          | no period
            8,80 gb       | ambiguous
            8, 9          | the same unit
            8, auto       | the same unit
            -1 gb         | negative
            """)
    void rejectsWithCause(String text, String expected) {
        assertThatIllegalArgumentException()
                .isThrownBy(() -> ConcurrencySetting.parse(text))
                .withMessageContaining(expected);
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', textBlock = """
            8, 80 gb | 16           | 80 gb, 16
            8, 80 gb | unlimited    | unlimited
            8, 80 gb | auto         | 80 gb, auto
            auto     | 40 gb        | auto, 40 gb
            auto     | 4            | 4
            """)
    void laterValueReplacesOnlyItsOwnUnits(String base, String later, String expected) {
        assertThat(ConcurrencySetting.parse(base).mergeWith(ConcurrencySetting.parse(later)))
                .hasToString(expected);
    }
}
