package com.example.slice;

import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.boot.webflux.test.autoconfigure.WebFluxTest;
import org.springframework.test.web.reactive.server.WebTestClient;

@WebFluxTest(properties = ShopComponents.SETTINGS)
class WebFluxSliceTest {
    @ParameterizedTest
    @ValueSource(strings = {"/annotated", "/shared", "/path-rule"})
    void enforcesQuotasInSlice(String path, @Autowired WebTestClient client) {
        for (int expectedStatus : new int[] {200, 200, 429}) {
            client.get().uri(path).exchange().expectStatus().isEqualTo(expectedStatus);
        }
    }
}
