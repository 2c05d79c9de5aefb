"""The figures that the papers print, in per cent."""

# Porebski, Vandenbroucke and Hamad, "LBP histogram selection for supervised color texture classification", 2013.
# Tables 1 and 3: with selection, histograms kept, without selection, and for BarkTex OCLBP.
SELECTION: dict[str, dict[str, tuple[float, ...]]] = {
    "Outex": {
        "rgb": (92.94, 9, 92.94),
        "yuv": (89.56, 9, 89.56),
        "i1i2i3": (88.97, 8, 88.68),
        "hsv": (91.03, 8, 90.44),
    },
    "VisTex": {
        "rgb": (98.84, 4, 98.61),
        "yuv": (98.61, 4, 97.22),
        "i1i2i3": (97.92, 6, 96.99),
        "hsv": (97.69, 8, 97.45),
    },
    "BarkTex": {
        "rgb": (81.37, 4, 73.16, 73.90),
        "yuv": (79.17, 7, 71.81, 71.08),
        "i1i2i3": (79.41, 7, 71.69, 74.51),
        "hsv": (81.00, 3, 70.59, 72.67),
    },
}

# Table 2: BarkTex's histograms, best first, and their scores.
BARKTEX_RANKING = {
    "rgb": ("B,B R,R G,G R,G B,G G,R G,B B,R R,B", (83.26, 83.20, 83.20, 74.77, 74.31, 73.45, 72.57, 60.23, 59.50)),
    "yuv": ("Y,V Y,U V,Y U,Y Y,Y U,U V,V U,V V,U", (94.17, 93.38, 86.47, 85.03, 83.22, 81.13, 80.81, 59.81, 57.85)),
    "i1i2i3": (
        "I1,I3 I1,I2 I3,I1 I2,I1 I1,I1 I2,I2 I3,I3 I2,I3 I3,I2",
        (96.82, 95.75, 92.00, 90.45, 83.30, 82.39, 80.79, 77.87, 71.15),
    ),
    "hsv": ("S,S H,H V,V S,V H,S S,H H,V V,S V,H", (83.46, 83.19, 81.90, 64.11, 61.91, 61.57, 61.52, 53.35, 52.64)),
}

# Palai, Jena, Khuntia, Mishra and Pattanaik, "Content-based image retrieval using adaptive CIE color feature
# fusion", 2023. Rows are Wang-1K's classes in order.
# Table 2, as counts: the spread of grey LBP, and of the green, red, blue and yellow planes.
SPREADS = (
    (112.72, 127.65, 150.50, 100.05, 186.57),
    (137.20, 255.89, 208.09, 94.19, 162.37),
    (146.65, 179.44, 169.94, 98.23, 141.17),
    (76.18, 75.49, 99.03, 73.13, 81.41),
    (81.93, 100.33, 127.22, 83.64, 68.54),
    (111.63, 202.53, 226.69, 90.28, 175.19),
    (126.25, 119.03, 104.81, 118.56, 170.29),
    (95.09, 185.14, 90.84, 91.90, 150.52),
    (167.30, 222.64, 205.36, 139.59, 208.22),
    (118.64, 115.33, 190.79, 110.92, 219.36),
)

# Table 3: precision at 10, by class.
PRECISION = {
    "LBP": {
        "l2": (63.3, 46.6, 44.9, 88.2, 96.4, 41.1, 82.1, 77.0, 36.4, 47.5),
        "l1": (67.6, 57.2, 59.4, 95.3, 97.7, 50.1, 88.3, 81.1, 38.5, 58.6),
        "canberra": (64.9, 58.3, 65.7, 95.1, 96.7, 55.4, 90.0, 82.1, 38.1, 63.6),
        "chi2": (66.9, 58.9, 59.0, 95.9, 98.2, 51.0, 88.8, 81.3, 40.5, 60.3),
        "extended_canberra": (68.8, 62.2, 67.7, 96.0, 97.7, 55.7, 90.9, 81.5, 40.1, 63.8),
    },
    "LBPCW": {
        "l2": (71.8, 74.0, 63.5, 76.4, 98.7, 86.1, 76.0, 88.3, 83.1, 86.3),
        "l1": (75.6, 74.8, 69.7, 81.9, 98.9, 86.5, 89.1, 89.3, 81.1, 93.9),
        "canberra": (70.0, 72.1, 71.0, 77.3, 93.9, 86.0, 86.1, 90.2, 61.0, 86.0),
        "chi2": (75.7, 75.6, 67.1, 81.2, 99.0, 86.9, 39.1, 89.6, 85.6, 93.7),
        "extended_canberra": (76.6, 73.2, 71.1, 79.7, 98.3, 85.5, 92.5, 89.4, 75.2, 84.8),
    },
}

# Tables 4 and 5: the averages for LBP, LBPSM and LBPCW.
CLASSIFICATION = {
    "Wang-1K": {"naive Bayes": (65.00, 77.37, 91.22), "SVM": (81.10, 89.88, 98.00)},
    "Corel": {"naive Bayes": (64.37, 71.06, 83.04), "SVM": (77.90, 85.46, 95.35)},
}
