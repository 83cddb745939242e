package dev.agentquota.limit;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.time.Duration;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class GrammarTest {
    private static String parseAndFormat(String text) {
        return LimitGrammar.parseRates(text, WindowCalendar.UTC).toString();
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', textBlock = """
            60/min burst 5                  | 60/min burst 5
            60 / MIN  Burst=5               | 60/min burst 5
            60 per minute                   | 60/min
            60 requests per 1 minutes       | 60/min
            60req/1m                        | 60/min
            60/PT1M                         | 60/min
            60/60s                          | 60/min
            10/5 sec                        | 10/5s
            10/1h30m                        | 10/90min
            0.5/s                           | 0.5/s
            .5/s                            | 0.5/s
            200k tokens/min                 | 200000 tokens/min
            200K Tokens / Minute            | 200000 tokens/min
            1.5M token/day                  | 1500000 tokens/day
            30,000 TPM                      | 30000 tokens/min
            30 000 tpm                      | 30000 tokens/min
            30_000TPM                       | 30000 tokens/min
            30kTPM                          | 30000 tokens/min
            2M TPD                          | 2000000 tokens/day
            500 RPM                         | 500/min
            5 QPS                           | 5/s
            5rps burst 10                   | 5/s burst 10
            10,000 RPD                      | 10000/day
            40k ITPM, 8k OTPM               | 40000 input-tokens/min, 8000 output-tokens/min
            5 input_tokens/s                | 5 input-tokens/s
            5 messages/s                    | 5 messages/s
            5 kb/s                          | 5 kb/s
            5 permits per hour              | 5 permits/h
            1e6 tokens/month                | 1000000 tokens/month
            500 RPM,30,000 TPM              | 500/min, 30000 tokens/min
            500/min,200k tokens/min,        | 500/min, 200000 tokens/min
            5/s burst 5,10/min              | 5/s, 10/min
            5/s burst 5,000                 | 5/s burst 5000
            2/s Leaky_Bucket                | 2/s leaky-bucket
            100/h sliding window            | 100/h sliding-window
            5/day token-bucket burst 2      | 5/day burst 2 token-bucket
            50 USD/day                      | 50 usd/day
            5/ms                            | 5/ms
            5/31d                           | 5/31day
            5/366d token-bucket             | 5/366day token-bucket
            0/min burst 5                   | 0/min burst 5
            1/s burst 1e12                  | 1/s burst 1000000000000
            0/min                           | 0/min
            Unlimited                       | unlimited
            unlimited tokens/day            | unlimited tokens/day
            unlimited TPD                   | unlimited tokens/day
            """)
    void parsesCommonNotations(String input, String expected) {
        assertThat(parseAndFormat(input)).isEqualTo(expected);
    }

    @Test
    void parsesUnicodeWhitespaceAndLineBreaks() {
        assertThat(parseAndFormat("\uFEFF60\u00a0/\tmin\r\n5 TPM\n")).isEqualTo("60/min, 5 tokens/min");
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', textBlock = """
            1,5/s                     | ambiguous
            0,500/s                   | ambiguous
            10,00/s                   | ambiguous
            60                        | no period
            60, 10/s                  | no period
            10/5                      | no unit of time
            10/0s                     | from 1ms
            10/fortnight              | : 'fortnight' is not a duration
            10/min bursty             | not a duration
            -5/s                      | negative
            2000000000000/s           | 10^12
            2B tokens/day             | part of the amount
            5 million tokens/day      | part of the amount
            1.2.3/s                   | not a number
            5/s burst 5,100/min       | a comma and a space
            5/s/min                   | two periods
            5/s burst 2 fixed-window  | only a token-bucket
            0.5/s sliding-window      | not even one call
            5/s burst 0               | not even one call
            5/90d                     | at most a month
            5/367d token-bucket       | to 366 days
            0.5/s burst 1e12          | too small relative to the burst
            5/s, 6/s                  | same unit, period and algorithm
            5 slots/s                 | concurrency
            per minute                | does not start with an amount
            ','                       | no limit
            """)
    void reportsCauseOfInvalidOrAmbiguousInput(String input, String expectedMessage) {
        assertThatThrownBy(() -> parseAndFormat(input))
                .isInstanceOf(IllegalArgumentException.class)
                .hasMessageContaining(expectedMessage);
    }

    @ParameterizedTest
    @CsvSource({
        "0, PT0S",
        "30s, PT30S",
        "1.5 Minutes, PT90S",
        "1h 30min, PT90M",
        "250ms, PT0.25S",
        "pt2h, PT2H",
        "7d, PT168H"
    })
    void parsesDurations(String input, Duration expected) {
        assertThat(LimitGrammar.parseDuration(input)).isEqualTo(expected);
    }

    @Test
    void rejectsMoreThanSixteenItems() {
        String sixteenLimits =
                IntStream.rangeClosed(2, 17).mapToObj(n -> "1/" + n + "s").collect(Collectors.joining(", "));
        assertThat(parseAndFormat(sixteenLimits)).isEqualTo(sixteenLimits);
        assertThatThrownBy(() -> parseAndFormat(sixteenLimits + ", unlimited usd"))
                .hasMessageContaining("at most 16 limits");
    }

    @Test
    void budgetDefaultsToFixedWindow() {
        assertThat(LimitGrammar.parseRates("5/23h, 5/24h", WindowCalendar.UTC).limits())
                .extracting(Limit::getAlgorithm)
                .containsExactly(Algorithm.TOKEN_BUCKET, Algorithm.FIXED_WINDOW);
    }
}
