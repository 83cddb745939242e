package com.example;

import static org.assertj.core.api.Assertions.assertThat;

import java.util.List;
import org.junit.jupiter.api.Test;

/** Checks that a web slice enforces annotations and path rules. */
abstract class SliceContract {
    abstract int getStatus(String path) throws Exception;

    @Test
    void enforcesAnnotationAndPathRule() throws Exception {
        assertThat(List.of(getStatus("/hello"), getStatus("/hello"))).containsExactly(200, 429);
        assertThat(List.of(getStatus("/api/ping"), getStatus("/api/ping"), getStatus("/api/ping")))
                .containsExactly(200, 200, 429);
    }
}
